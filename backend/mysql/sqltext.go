package mysql

import "levee/backend"

func (src *source) Statement(id backend.ID) string {
	return src.plan.Load().loadOf(id).sql
}

// loadOf returns the statement that loads one ID by itself.
func (p *plan) loadOf(id backend.ID) condition {
	ids, pages := p.splitPages([]backend.ID{id})
	switch {
	case p.query != nil:
		return condition{p.querySQL(), p.queryArgs(ids[0])}
	case p.branches > 0:
		return union([]int{0}, p.loadBranch(ids, pages))
	}
	where, args := p.keys.matchOnce(ids, []int{0})
	return condition{p.tableSQL(where + p.filter), args}
}
