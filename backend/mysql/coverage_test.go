package mysql

import (
	"strings"
	"testing"
)

func TestLogThatIsKeptInInnoDBIsRefused(t *testing.T) {
	for _, resumes := range []bool{false, true} {
		if refusal := (logSetup{format: "ROW", engine: "innodb"}).refusal(resumes); refusal == nil || !strings.Contains(refusal.Fix, "binlog_storage_engine") {
			t.Errorf("got %v", refusal)
		}
	}
}

func TestOnlyAClusterWithSeveralPrimariesCounts(t *testing.T) {
	for _, test := range []struct {
		settings record
		want     bool
	}{
		{record{}, false},
		{record{"wsrep_on": "OFF", "wsrep_provider": "none"}, false},
		{record{"wsrep_on": "OFF", "wsrep_provider": "libgalera_smm.so"}, false},
		{record{"wsrep_provider": "libgalera_smm.so"}, true},
		{record{"group_replication_group_name": "", "group_replication_single_primary_mode": "OFF"}, false},
		{record{"group_replication_group_name": "g", "group_replication_single_primary_mode": "ON"}, false},
		{record{"group_replication_group_name": "g", "group_replication_single_primary_mode": "OFF"}, true},
	} {
		if got := multiPrimaryCluster(test.settings); (got != "") != test.want {
			t.Errorf("%v: got %q", test.settings, got)
		}
	}
}
