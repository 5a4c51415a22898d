package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"levee/test/testserver"
)

// A manifest has what matters to Levee in a ConfigMap and a Deployment.
type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				Containers     []container
				InitContainers []container `yaml:"initContainers"`
			}
		}
	}
}

type container struct {
	Name  string
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Startup   podProbe `yaml:"startupProbe"`
	Readiness podProbe `yaml:"readinessProbe"`
	Liveness  podProbe `yaml:"livenessProbe"`
}

type podProbe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

// readManifest returns Levee's configuration and its container.
func readManifest(t *testing.T, name string) (string, container) {
	t.Helper()
	text, err := os.ReadFile("../../deploy/kubernetes/" + name + ".yaml")
	check(t, err)
	var m manifest
	for _, document := range strings.Split(string(text), "\n---\n")[:2] {
		check(t, yaml.Unmarshal([]byte(document), &m))
	}
	pod := m.Spec.Template.Spec
	containers := slices.Concat(pod.InitContainers, pod.Containers)
	return m.Data["levee.yaml"], containers[slices.IndexFunc(containers, func(c container) bool { return c.Name == "levee" })]
}

func TestKubernetesManifestsServeAndPassTheirProbes(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"sidecar", "shared"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file, levee := readManifest(t, name)
			db := sharedMySQL.NewDatabase(t, "CREATE TABLE shop (id INT PRIMARY KEY, name TEXT, address TEXT); INSERT INTO shop VALUES (1, 'a', 'b')")
			redis, secrets := testserver.NewRedis(t, "--requirepass", "p@ss"), t.TempDir()
			check(t, os.WriteFile(filepath.Join(secrets, "redis-password"), []byte("p@ss"), 0o600))
			check(t, os.WriteFile(filepath.Join(secrets, "mysql-password"), []byte(db.Password), 0o600))
			here := strings.NewReplacer("/run/secrets/levee", secrets, "@redis:6379", "@"+redis.Addr,
				`"levee:`, `"`+db.Name+":", "(mysql:3306)/shop", "("+db.Server.Addr+")/"+db.Name).Replace(file)
			l := launch(t, regexp.MustCompile(`(?m)^(listen|admin): \S+`).ReplaceAllString(here, "$1: 127.0.0.1:0"))
			match, err := l.WaitForLog(`"msg":"listening","listen":"(.*?)","admin":"(.*?)"`)
			check(t, err)
			l.addr, l.admin = match[1], match[2]

			ports := map[string]string{}
			for _, port := range levee.Ports {
				ports[port.Name] = strconv.Itoa(port.Number)
			}
			for _, probe := range []podProbe{levee.Startup, levee.Readiness, levee.Liveness} {
				if !regexp.MustCompile(`(?m)^admin: 0\.0\.0\.0:` + ports[probe.Get.Port] + `\s`).MatchString(file) {
					t.Errorf("%+v does not reach the admin port", probe.Get)
				}
				eventually(t, probe.Get.Path+" answers", func() bool { return l.status(probe.Get.Path) == http.StatusOK })
			}
			c := l.dial()
			c.want(cmd("AUTH p@ss"), ok)
			c.want(cmd("GET cache:shop:1"), bulk(`{"id":1,"name":"a","address":"b"}`))
		})
	}
}
