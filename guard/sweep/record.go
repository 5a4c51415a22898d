package sweep

import (
	"cmp"
	"context"

	"levee/backend"
)

// This file keeps a Sweeper in step with its rule's record in Redis.

// A pendingReport is a Sweeper's part of a beat that is under way.
type pendingReport struct {
	sweeper *Sweeper
	report  backend.SweepReport
	// isNews is set unless the report can be left out. It stands for so many urgent requests.
	isNews   bool
	requests int
}

func (s *Sweeper) nextReport(ctx context.Context) *pendingReport {
	servers := s.opts.Servers(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	report := backend.SweepReport{Rule: s.opts.Rule.Name, Servers: servers, LastServers: s.lastServers, CanSweep: true, Met: s.met}
	if s.wasOff {
		report.Break = "the rule has been off"
	}
	if s.filed < s.requests {
		report.Asks = backend.UrgentSweep
	} else if s.wantsBackground {
		report.Asks = backend.BackgroundSweep
	}
	s.met, s.wantsBackground = 0, false
	isNews := !s.hasRecord || report.Asks != backend.NoSweep || s.record.Met < s.record.Asked || (servers != "" && servers != s.lastServers)
	return &pendingReport{s, report, isNews, s.requests}
}

func (p *pendingReport) fail(err error) {
	s := p.sweeper
	defer s.markTried()
	s.opts.Report("cannot tell whether the rule's cached values need a sweep", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wantsBackground = s.wantsBackground || p.report.Asks != backend.NoSweep
}

func (p *pendingReport) succeed(record backend.SweepRecord) {
	s := p.sweeper
	defer s.markTried()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filed, s.lastServers, s.wasOff = p.requests, cmp.Or(p.report.Servers, s.lastServers), false
	s.adopt(record, p.report.Asks)
	if !p.isNews && record.Met < record.Asked {
		s.opts.Heartbeat.hasNews.Send() // nobody may have taken that sweep yet
	}
}

// adopt takes the record as it is after a report that has asked so. It needs mu.
func (s *Sweeper) adopt(record backend.SweepRecord, asked backend.Urgency) {
	before, expected := s.record, s.record.Urgent
	if asked == backend.UrgentSweep && record.Asked == before.Asked+1 {
		expected = record.Asked
	}
	s.record, s.hasRecord = record, true
	if record.Break != "" {
		s.logRequest(record.Break)
	}
	switch isLost := record.Asked < before.Asked && asked != backend.UrgentSweep; {
	case isLost && before.Met < before.Urgent:
		s.requests++
		s.opts.Heartbeat.hasNews.Send()
	case record.Break != "", record.Urgent != expected && record.Met < record.Urgent:
		// The request may be about a key that this instance has compared already.
		s.beginDoubt()
	case isLost && before.Met < before.Asked:
		s.wantsBackground = true
	}
	if record.Mine {
		s.assigned.Send()
	}
	if s.isUrgent() {
		if !s.DoubtsAny() {
			s.beginDoubt()
		}
		s.opts.Metrics.Owed.Set(1)
	} else if s.doubt.Load() != nil {
		s.opts.Ending()
		s.doubt.Store(nil)
		s.opts.Metrics.Owed.Set(0)
	}
}
