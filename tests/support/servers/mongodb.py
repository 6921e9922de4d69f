from .base import HOST, Server


class Mongo(Server):
    """Standalone. With `Mongo("--replSet", "rs")`, initiating the set is left to the caller."""

    programs = ("mongod",)
    how_to_get = "put MongoDB's mongod on PATH; .ci/run shows how"

    @property
    def url(self):
        return f"mongodb://{HOST}:{self.port}/jerb"

    def connect(self):
        import pymongo

        return pymongo.MongoClient(self.url, directConnection=True)

    def command(self):
        return [
            *(self.binary, "--bind_ip", HOST, "--port", self.port, "--dbpath", self.data),
            "--nounixsocket",
            "--wiredTigerCacheSizeGB=0.25",
            "--setParameter=diagnosticDataCollectionEnabled=false",
        ]

    def ping(self):
        with self.connect() as client:
            client.admin.command("ping")

    def drop_namespace(self, namespace):
        with self.connect() as client:
            database = client.get_default_database()
            for name in database.list_collection_names():
                if name.startswith(namespace):
                    database.drop_collection(name)
