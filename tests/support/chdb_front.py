"""ClickHouse's HTTP interface, as far as its client needs it, in front of chDB.

chDB is ClickHouse's engine with no port and no Keeper. So the cluster `local` has one shard, and
here `ON CLUSTER` is dropped and a replicated table is made as a plain one.
"""

import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb

CONFIG = """<clickhouse><tcp_port>9000</tcp_port><remote_servers><local><shard><replica>
<host>localhost</host><port>9000</port></replica></shard></local></remote_servers></clickhouse>"""
_OF_THE_INTERFACE = ("query", "query_id", "wait_end_of_query", "client_protocol_version")
_INSERT = re.compile(rb"(INSERT INTO .*?) FORMAT (\w+)\s?(.*)", re.DOTALL)


class Front(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        given = dict(parse_qsl(urlsplit(self.path).query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        text = b"\n".join(filter(None, [given.get("query", "").encode(), body]))
        settings = {name: value for name, value in given.items() if name not in _OF_THE_INTERFACE}
        try:
            with self.server.one_at_a_time:
                status, content = 200, self.run(text, settings)
        except RuntimeError as error:
            status, content = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def run(self, text, settings):
        ask = self.server.engine.query
        for name in self.server.settings.keys() - settings.keys():
            ask(f"SET {name} = DEFAULT")
        for name, value in settings.items() - self.server.settings.items():
            ask(f"SET {name} = '{value}'")
        self.server.settings = settings
        if insert := _INSERT.match(text):
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(insert[3])
                ask(f"{insert[1].decode()} FROM INFILE '{file.name}' FORMAT {insert[2].decode()}")
            return b""
        sql, _, layout = text.decode().partition("\n FORMAT ")
        if sql.startswith(("CREATE", "DROP")):
            sql = sql.replace(" ON CLUSTER 'local'", "")
            sql = re.sub(r"ReplicatedMergeTree\(.*?\)", "MergeTree", sql)
        return ask(sql, layout.strip() or "TabSeparated").bytes()

    def log_message(self, *_):
        pass


def main(folder):
    (folder / "config.xml").write_text(CONFIG)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Front)
    server.engine = chdb.connect(f"{folder}/data?config-file={folder}/config.xml")
    server.one_at_a_time, server.settings = threading.Lock(), {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
