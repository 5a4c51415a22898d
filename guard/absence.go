package guard

// With the index on, an absence that was cached because the table lacked the ID
// is no better than a rejection: the row may have been inserted since. So it goes
// to the same shared check, and spares the database only the load.
//
//	lease ── absent ──→ check ── found ──→ lease, despite the absence → load → fill

// confirmsAbsence reports whether the rule checks its cached absences. Under
// index.confirm: false, announcing a row ends its absence instead.
func (r *Rule) confirmsAbsence() bool { return r.index != nil && r.config.Index.Confirm }

// confirmAbsence takes the waiters that met a cached absence.
func (x *index) confirmAbsence(waiters []*waiter) {
	for _, w := range waiters {
		w.noteAbsence()
	}
	x.queueChecks(waiters)
}

// noteAbsence records that the key's absence is cached. That stands if the
// database does not answer.
func (w *waiter) noteAbsence() {
	w.absent = true
	w.presume(Answer{Outcome: Absent})
}

// noteRow records that a check has found the row, which overrules any absence.
func (w *waiter) noteRow() {
	w.absent, w.found = false, true
	w.presume(Answer{Err: ErrTimeout})
}

// answerNoRow ends a check that did not find the row.
func (w *waiter) answerNoRow() {
	if w.absent {
		w.answer(Answer{Outcome: Absent})
	} else {
		w.answer(Answer{Outcome: Rejected})
	}
}

// answerUnchecked ends a check that the database did not answer.
func (w *waiter) answerUnchecked(err error) {
	if w.absent {
		w.answer(Answer{Outcome: Absent})
	} else {
		w.answer(Answer{Err: forClient(err)})
	}
}
