"""A mail server and a webhook receiver on this machine, which print what they get."""

import argparse
import asyncio
import email.policy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.smtp import SMTP

HOST = "127.0.0.1"
seen = set()


def show(text):
    print(text + "\n", end="", flush=True)  # One write, since two threads print.


class MailSink:
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        body = message.get_body().get_content()
        show(f"Mail to {message['To']}: {message['Subject']}\n{body}")
        return "250 OK"


class WebhookSink(BaseHTTPRequestHandler):
    """Refuses each webhook once, to show a retry."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        key = self.headers["Idempotency-Key"]
        status = 200 if key in seen else 503
        seen.add(key)
        show(f"Webhook {status} {self.headers['X-Signature']} {body}")
        self.send_response_only(status)
        self.end_headers()


async def serve(mail_port, webhook_port):
    webhooks = HTTPServer((HOST, webhook_port), WebhookSink)
    threading.Thread(target=webhooks.serve_forever, daemon=True).start()
    mail = await asyncio.get_running_loop().create_server(
        lambda: SMTP(MailSink(), hostname="localhost"), HOST, mail_port
    )
    show(f"Mail on port {mail.sockets[0].getsockname()[1]}, webhooks on {webhooks.server_port}")
    await mail.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mail-port", type=int, default=8025)
    parser.add_argument("--webhook-port", type=int, default=8026)
    asyncio.run(serve(**vars(parser.parse_args())))
