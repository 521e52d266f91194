"""A real API server and etcd. There is no scheduler or kubelet, so tests do their part."""

import os
import secrets
import ssl
from pathlib import Path

import httpx

from tests.schedulers.daemons import Daemons, free_ports, listens
from tests.schedulers.servers import program

RBAC = Path(__file__).parents[2] / "deploy" / "kubernetes-rbac.yaml"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
RBAC_PATHS = [
    "/api/v1/namespaces",
    "/api/v1/namespaces/jobmeter/serviceaccounts",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
]


class KubernetesCluster:
    def __init__(self, folder):
        self._folder, self._daemons = folder, Daemons(folder, {"PATH": os.environ["PATH"]})
        self._port, self._etcd_port, self._peer_port = free_ports(3)
        self._token, self._admin = secrets.token_hex(), None
        self.url, self.token_file = f"https://127.0.0.1:{self._port}", folder / "token"
        self.ca_file = folder / "apiserver.crt"

    def start(self):
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._daemons.start(
            "etcd",
            program("etcd"),
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self._daemons.wait("etcd", lambda: listens(self._etcd_port))
        self._daemons.run("openssl", "genrsa", "-out", "accounts.key", "2048")
        (self._folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.start_api()
        for path, document in zip(RBAC_PATHS, RBAC.read_text().split("\n---\n"), strict=True):
            self.call("POST", path, document)
        token = self.call("POST", f"{RBAC_PATHS[1]}/jobmeter/token", {"spec": {}})
        self.token_file.write_text(token["status"]["token"])

    def start_api(self):
        self._daemons.start(
            "api",
            program("kube-apiserver"),
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--cert-dir={self._folder}",
            f"--token-auth-file={self._folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self._folder / 'accounts.key'}",
            f"--service-account-signing-key-file={self._folder / 'accounts.key'}",
        )
        self._daemons.wait("the API server", lambda: listens(self._port))
        self._admin = self._admin or httpx.Client(
            base_url=self.url,
            verify=ssl.create_default_context(cafile=self.ca_file),
            headers={"Authorization": f"Bearer {self._token}"},
            timeout=60,
        )
        self._daemons.wait("the API server", lambda: self._admin.get("/readyz").status_code == 200)

    def stop_api(self):
        self._daemons.stop("api")

    def close(self):
        if self._admin:
            self._admin.close()
        self._daemons.close()

    def call(self, method, path, body=None):
        """`body` is a value, or YAML."""
        kind = "merge-patch+json" if method == "PATCH" else "yaml" if isinstance(body, str) else "json"
        content = {"content" if kind == "yaml" else "json": body}
        answer = self._admin.request(method, path, headers={"Content-Type": f"application/{kind}"}, **content)
        assert answer.is_success, answer.text
        return answer.json()

    def define(self, definitions):
        for definition in definitions:
            spec = self.call("POST", CRDS, definition)["spec"]
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            self._daemons.wait(path, lambda path=path: self._admin.get(path).status_code == 200)
