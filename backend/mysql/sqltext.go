package mysql

import "levee/backend"

func (src *source) Statement(id backend.ID) string {
	p := src.plan.Load()
	if p.query != nil {
		return p.querySQL(p.noWait())
	}
	where, _ := p.keys.match([]backend.ID{id}, []int{0})
	return p.tableSQL(where, p.noWait())
}
