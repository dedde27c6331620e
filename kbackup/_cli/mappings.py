"""The options that change objects on their way into a cluster."""

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from kbackup._cli.options import Many, option, pairs


@Parameter(name="*", group=Group("Changes on the way", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class MappingFlags:
    map_namespace: Annotated[
        Many,
        option("--map-namespace", "--namespace-mappings", help="Restore A into B.", metavar="A:B"),
    ] = None
    map_storage_class: Annotated[Many, option(help="Use class B for A.", metavar="A:B")] = None
    map_image: Annotated[Many, option(help="Replace an image prefix.", metavar="OLD=NEW")] = None
    rename: Annotated[Many, option(help="Restore under another name.", metavar="KIND/OLD:NEW")] = (
        None
    )
    transform: Annotated[
        Many, option(help="Apply Velero-style resource modifiers.", metavar="FILE")
    ] = None
    restore_status: Annotated[
        Many, option(help="Restore these kinds' status.", metavar="KINDS")
    ] = None
    rebind_volumes: Annotated[bool, option(help="Give a claim its Released volume back.")] = False
    empty_volumes: Annotated[
        bool, option(help="Give a claim a new, empty volume if it cannot have its own.")
    ] = False
    disable_plugin: Annotated[Many, option(help="Turn a rule pack off.", metavar="NAME")] = None

    def arguments(self) -> dict[str, Any]:
        # An image may hold colons of its own, so then the separator has to be "=".
        images = self.map_image or []
        separator = ":" if all("=" not in each and each.count(":") == 1 for each in images) else "="
        return {
            "namespace_map": pairs(self.map_namespace, ":", "--map-namespace"),
            "storage_class_map": pairs(self.map_storage_class, ":", "--map-storage-class"),
            "image_map": pairs(images, separator, "--map-image"),
            "rename": pairs(self.rename, ":", "--rename"),
            "transforms": self.transform,
            "restore_status": self.restore_status,
            "rebind_volumes": self.rebind_volumes,
            "empty_volumes": self.empty_volumes,
            "disable_plugins": self.disable_plugin,
        }
