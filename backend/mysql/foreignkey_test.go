package mysql

import (
	"reflect"
	"testing"

	"levee/backend/sqlsource"
)

func TestForeignKeysAreReadWhateverTheirNames(t *testing.T) {
	got := foreignKeysIn("CREATE TABLE `t` (`foreign` INT COMMENT 'FOREIGN KEY', CONSTRAINT `c` FOREIGN KEY (`a`, `b``)`) REFERENCES `owner.v2` (`x`, `y`) ON DELETE SET NULL,\n"+
		" CONSTRAINT \"d\" FOREIGN KEY (e) REFERENCES other.p (id) ON DELETE NO ACTION ON UPDATE CASCADE\n) ENGINE=InnoDB", "app")
	want := []foreignKey{
		{sqlsource.TableName{Schema: "app", Name: "owner.v2"}, []string{"a", "b`)"}, []string{"x", "y"}, true, false, true},
		{sqlsource.TableName{Schema: "other", Name: "p"}, []string{"e"}, []string{"id"}, false, true, false},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
