package mysql

import (
	"strings"
	"testing"

	"levee/backend/sqlsource"
)

func analyse(t *testing.T, sql string) *sqlsource.QueryFacts {
	tokens, err := new(serverSettings).Tokenise(sql)
	if err != nil {
		t.Fatal(err)
	}
	return sqlsource.Analyse(tokens, "app")
}

func TestEveryTableOfAQueryIsFound(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT a, b FROM shop s, `other`.`kind` AS k WHERE a IN (1, 2) ORDER BY a, b":                     "app.shop other.kind",
		"SELECT (SELECT COUNT(*) FROM review), EXTRACT(YEAR FROM d), x FROM shop LEFT JOIN kind USING (k)": "app.review app.shop app.kind",
		"SELECT 1 FROM ((shop JOIN kind ON f(a, b)), town) STRAIGHT_JOIN (SELECT a, b FROM review) r, tag": "app.shop app.kind app.town app.review app.tag",
		"SELECT 1 FROM shop USE INDEX FOR ORDER BY (a, b), kind GROUP BY a, b":                             "app.shop app.kind",
		"WITH c AS (SELECT 1 FROM review) (SELECT 'FROM x' FROM c) UNION (SELECT 1 FROM `a.b`)":            "app.review app.c app.a.b",
		"SELECT 1 FROM shop WHERE EXISTS (SELECT 1 FROM shop) -- FROM y":                                   "app.shop app.shop",
	} {
		var got []string
		for _, table := range analyse(t, sql).Tables {
			got = append(got, table.Schema+"."+table.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q", sql, got)
		}
	}
}

func TestOnlyAPlainConditionTiesATableToTheKey(t *testing.T) {
	for want, queries := range map[bool][]string{
		true: {
			"FROM t WHERE id = :id", "FROM app.t AS s JOIN u ON a OR b WHERE (x OR y) AND :id = s.`ID` ORDER BY a OR b",
			"FROM t, u WHERE t.id = :id AND n BETWEEN 1 AND 2) x WHERE a OR b",
		},
		false: {
			"FROM t WHERE parent = :id", "FROM t) x WHERE id = :id", "FROM t s, u WHERE u.id = :id", "FROM t WHERE id = :id OR n = 1",
			"FROM t WHERE id = :id + 1", "FROM t WHERE NOT id = :id", "FROM t WHERE id <= :id", "FROM t LEFT JOIN u ON t.id = :id",
			"FROM t WHERE n IN (SELECT n FROM u WHERE id = :id)", "FROM t WHERE n = 1 || n = 2 AND id = :id", "FROM t GROUP BY id HAVING id = :id",
		},
	} {
		for _, sql := range queries {
			if got := analyse(t, "SELECT 1 "+sql).Tables[0].ReadsOnlyByKey([]string{"id"}); got != want {
				t.Errorf("%s: got %t", sql, got)
			}
		}
	}
}
