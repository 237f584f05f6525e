"""Inspection with real clients, and with CAs that other tools made."""

from harness import PROXY, Case
from rig import sealed

# Debian's python3-grpcio. Messages are plain bytes, so no generated code is needed.
GRPC = """
import sys, time, grpc
from concurrent.futures import ThreadPoolExecutor
key, chain, authority = (open(path, "rb").read() for path in sys.argv[1:4])

def fail(request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

server = grpc.server(ThreadPoolExecutor(4))
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t.Echo", {
    "One": grpc.unary_unary_rpc_method_handler(lambda request, _: request * 2),
    "Many": grpc.stream_stream_rpc_method_handler(lambda requests, _: (each.upper() for each in requests)),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
})])
server.add_secure_port("127.0.0.1:8444", grpc.ssl_server_credentials([(key, chain)]))
server.start()
options = [("grpc.http_proxy", sys.argv[4])]
channel = grpc.secure_channel("api.site.test:8444", grpc.ssl_channel_credentials(authority), options)
print(len(channel.unary_unary("/t.Echo/One")(bytes(1_000_000), timeout=20)))
print(*(each.decode() for each in channel.stream_stream("/t.Echo/Many")(iter([b"a", b"b", b"c"]), timeout=20)))
for method in ("Fail", "Secret"):
    try:
        channel.unary_unary("/t.Echo/" + method)(b"", timeout=20)
    except grpc.RpcError as error:
        print(error.code().name)
server.stop(0)
"""
INSPECT = "[inspect]\nmode = 'listed'\nextra_roots = '../root.pem'\n"


class Inspection(Case):
    def test_grpc(self) -> None:
        self.start("api.site.test/t.Echo/Secret\n", INSPECT)
        files = [self.work / "site.key", self.work / "site.pem", self.folder / "state/ca.pem"]
        output = sealed.run(["/usr/bin/python3", "-c", GRPC, *files, PROXY])
        self.assertEqual(output.splitlines(), ["2000000", "A B C", "NOT_FOUND", "PERMISSION_DENIED"])

    def test_a_directorys_ca_signs_leaves_that_a_client_with_few_curves_accepts(self) -> None:
        certificate, key = self.folder / "corp.pem", self.folder / "corp.key"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -multivalue-rdn -subj".split()
        sealed.run([*request, "/DC=com/DC=example/O=Corp+OU=IT/CN=Corp", "-keyout", key, "-out", certificate])
        self.configure("www.site.test/no\n", f"{INSPECT}ca_cert = 'corp.pem'\nca_key = 'corp.key'")
        self.launch()
        for options in ([], ["--tls-max", "1.2", "--curves", "X25519:P-256"]):
            statuses = [
                self.curl(*options, f"https://www.site.test/{path}", trusted=certificate)[-3:] for path in ("a", "no")
            ]
            self.assertEqual(statuses, ["200", "403"], options)
