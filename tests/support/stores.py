"""A folder store that counts its calls and can be told to fail."""

from kbackup.stores import FileStore


class Spied(FileStore):
    def __init__(self, folder, before=lambda call, key: None, after=lambda call, key: None):
        super().__init__(folder)
        self.calls, self.before, self.after = [], before, after

    def _call(self, call, key, *rest):
        self.calls.append((call, key))
        self.before(call, key)
        result = getattr(super(), call)(key, *rest)
        self.after(call, key)
        return result

    def put(self, key, data):
        return self._call("put", key, data)

    def open(self, key):
        return self._call("open", key)

    def delete(self, key):
        return self._call("delete", key)
