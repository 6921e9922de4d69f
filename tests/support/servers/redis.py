from .base import HOST, Server


class Redis(Server):
    """Without persistence, unless asked: `Redis("--appendonly", "yes")`."""

    programs = ("redis-server", "valkey-server")
    how_to_get = "apt-get install redis-server"

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def connect(self):
        import redis

        return redis.Redis.from_url(self.url, socket_timeout=20)

    def command(self):
        return [self.binary, "--bind", HOST, "--port", self.port, "--dir", self.data, "--save", ""]

    def ping(self):
        import redis

        with self.connect() as client:
            try:
                client.ping()
            except redis.AuthenticationError:
                return  # It was started with a password, and it is up.

    def drop_namespace(self, namespace):
        with self.connect() as client:
            # The leading star allows for a hash tag's brace.
            if keys := list(client.scan_iter(f"*{namespace}*", count=5000)):
                client.unlink(*keys)
