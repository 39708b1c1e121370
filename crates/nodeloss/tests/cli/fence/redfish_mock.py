"""A Redfish service on loopback, which prints its port and runs until its input closes.

It takes a PEM file with its certificate and key, and then each system's power switch.
"""

import http.server
import json
import pathlib
import ssl
import sys
import threading

SYSTEMS = "/redfish/v1/Systems"
switches = {f"{SYSTEMS}/{number}": pathlib.Path(path) for number, path in enumerate(sys.argv[2:], 1)}


class Service(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path in switches:
            reset = {"#ComputerSystem.Reset": {"target": self.path + "/Reset"}}
            self.answer({"PowerState": switches[self.path].read_text().title(), "Actions": reset})
        elif self.path == SYSTEMS:
            self.answer({"Members": [{"@odata.id": uri} for uri in switches]})
        else:
            self.answer({"Systems": {"@odata.id": SYSTEMS}})

    def do_POST(self):
        reset = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["ResetType"]
        switches[self.path.removesuffix("/Reset")].write_text("on" if reset == "On" else "off")
        self.answer({})

    def answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(sys.argv[1])
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
