"""A stand-in for a schema registry: the REST routes that a consumer uses, on a loopback port."""

import base64
import json
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from threading import Thread

import fastavro


class SchemaRegistry(ThreadingHTTPServer):
    """`fault` is a status and a body to answer with, or "hang up". `login` is the USER:PASSWORD that it asks for."""

    def __init__(self, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.login, self.fault, self.routes, self.requests = login, None, {}, 0

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def register(self, schema, kind=None, subject=None, needs=()):
        """Returns the prefix of the schema's messages. As in Confluent's answers, Avro has no `schemaType`."""
        number = len(self.routes) + 1
        references = [{"name": name, "subject": name, "version": 1} for name in needs]
        body = {"schema": json.dumps(schema), "references": references} | ({"schemaType": kind} if kind else {})
        self.routes[f"/schemas/ids/{number}"] = self.routes[f"/schemas/guids/{uuid.UUID(int=number)}"] = body
        self.routes[f"/subjects/{subject}/versions/1"] = body | {"subject": subject, "version": 1, "id": number}
        return b"\0" + number.to_bytes(4)


def avro(schema, message):
    fastavro.schemaless_writer(out := BytesIO(), schema, message)
    return out.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, route = self.server, self.path.partition("?")[0]
        server.requests += 1
        if server.fault == "hang up":
            return
        if server.fault:
            status, body = server.fault
        elif server.login and self.headers["Authorization"] != "Basic " + base64.b64encode(server.login).decode():
            status, body = 401, '{"error_code": 401, "message": "Unauthorized"}'
        elif route in server.routes:
            status, body = 200, json.dumps(server.routes[route])
        else:
            status, body = 404, json.dumps({"error_code": 40403 if "/schemas/" in route else 40401, "message": "None"})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
