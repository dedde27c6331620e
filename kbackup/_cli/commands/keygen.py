import logging
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._base.times import parse_optional, timestamp
from kbackup._cli.options import Many, OutputFlags, option
from kbackup._cli.output import print_data

log = logging.getLogger("kbackup")


def run(
    file: Annotated[str | None, Parameter(help="Where to write the key.")] = None,
    /,
    *,
    writer_for: Annotated[
        str | None, option(help="Issue this cluster's writer key.", metavar="CLUSTER")
    ] = None,
    identity: Annotated[
        Many, option(help="The issuer. By default $KBACKUP_IDENTITY.", metavar="FILE")
    ] = None,
    encrypt_to: Annotated[
        Many, option(help="The writer key also encrypts to this key.", metavar="AGE_KEY")
    ] = None,
    successor: Annotated[
        bool, option(help="Issue a new writer key, and retire the earlier ones.")
    ] = False,
    retire_at: Annotated[
        str | None,
        option(help="When the earlier keys leaked, or 3d for that long ago.", metavar="TIME"),
    ] = None,
    print_trust: Annotated[
        bool, option(help="Print a file for --trust. It has no secret.")
    ] = False,
    flags: OutputFlags = OutputFlags(),
) -> None:
    """Make an identity, which opens backups, or a writer key, which encrypts and signs them.

    Examples:
      kbackup keygen key.txt
      kbackup keygen prod.key --writer-for prod --identity key.txt
      kbackup keygen prod-2.key --writer-for prod --identity key.txt --successor
      kbackup keygen --print-trust --identity key.txt >trust.txt
    """
    if print_trust:
        if file or encrypt_to or successor or retire_at:
            raise kbackup.UsageError("--print-trust takes only --identity and --writer-for.")
        text = kbackup.trust_file(identity, writer_for)
        _print(text, {"trust": text}, flags)
        return
    if not file:
        raise kbackup.UsageError("Name the file to write, as in `kbackup keygen key.txt`.")
    retires = parse_optional(retire_at)
    public = kbackup.keygen(
        file,
        writer_for=writer_for,
        identity=identity,
        encrypt_to=encrypt_to,
        successor=successor,
        retire_at=retires,
    )
    if writer_for is None:
        log.info("Keep %s safe, and outside the cluster: nothing else opens the backups.", file)
    elif successor:
        log.info(
            "Give %s to the cluster now. Only this identity file knows that the earlier keys are "
            "retired as of %s, so renew its other copies and each trust file.",
            file,
            timestamp(retires) if retires else "now",
        )
    else:
        log.info(
            "Pass %s as --writer-key. It encrypts and signs the backups of the cluster %s. "
            "The identity now refuses unsigned backups.",
            file,
            writer_for,
        )
    _print(f"{public}\n", {"file": file, "public_key": public}, flags)


def _print(text: str, data: dict[str, str], flags: OutputFlags) -> None:
    if flags.output == "table":
        print(text, end="")
    else:
        print_data(data, flags.output)
