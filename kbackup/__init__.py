"""Back up Kubernetes objects through the API, and restore them so that they work.

    backup = kbackup.backup("s3://acme/prod", namespaces=["shop"])
    kbackup.restore(backup)

Names are imported on first use, so that `import kbackup` and `--help` stay quick.
"""

import lazy_loader

from kbackup._version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
