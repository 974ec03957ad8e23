"""A TCP proxy on loopback, as the stable address of a server or as a slow link to it."""

import contextlib
import socket
import socketserver
import threading
import time


class ProxyConnection(socketserver.BaseRequestHandler):
    """Either hook closes the connection, without forwarding `data`, by returning False."""

    def accept_request(self, data):
        with self.server.link_lock:
            time.sleep(len(data) / self.server.bytes_per_second)
        return True

    def accept_reply(self, data):
        return True

    def handle(self):
        address = "127.0.0.1", self.server.target_port
        with contextlib.suppress(OSError), socket.create_connection(address) as upstream:
            threading.Thread(target=self.forward_replies, args=[upstream], daemon=True).start()
            while (data := self.request.recv(1 << 16)) and self.accept_request(data):
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def forward_replies(self, upstream):
        with contextlib.suppress(OSError):
            while (data := upstream.recv(1 << 16)) and self.accept_reply(data):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


class TcpProxy(socketserver.ThreadingTCPServer):
    """Changing `target_port` affects only new connections, as a change of DNS does."""

    daemon_threads, request_queue_size = True, 100
    connection_type = ProxyConnection

    def __init__(self, target_port, bytes_per_second=float("inf")):
        super().__init__(("127.0.0.1", 0), self.connection_type)
        self.target_port, self.bytes_per_second = target_port, bytes_per_second
        self.port, self.link_lock = self.server_address[1], threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
