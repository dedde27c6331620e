# What a mover Pod runs. It needs restic, base64, chmod and rm, and uses find, date, sed, stat,
# sleep, touch, sort and sha256sum if they are there.
# Variables: TASK (the name of a task_ function), DATA, RESULT, CLAIM, OPTIONS, restic's own, and
# those that each task names. The exit status is restic's, or one of those in mover_output.py.
# Kubernetes would turn a doubled dollar sign into one.

export TZ=UTC
MARK_NAME=.kbackup-filling
MARK=$DATA/$MARK_NAME
NOT_EMPTY=90 NOT_BEGUN=91 SQUASHED=92 HALF_FILLED=93 DAMAGED=94
DIFFERENT="the files that arrived are not those that were saved"
NOT_SIGNED="the saved files are not those that were signed"

run() { restic $OPTIONS "$@" 2>&1; }

# Passes lines on to the log, and puts the first problems, the last one, the notes and the summary
# into RESULT.
report() {
  status=1 count=0 first= last= notes= summary=
  while IFS= read -r line; do
    printf '%.2000s\n' "$line"
    case $line in
    'exit status '*) status=${line#exit status } ;;
    '{"message_type":"summary"'*) summary=$line ;;
    '{"message_type":"note"'*) notes=$(printf '%s\n%s' "$notes" "$line") ;;
    *'"message_type":"status"'* | '') ;;
    *)
      count=$((count + 1)) last=$line
      [ $count -gt 3 ] || first=$(printf '%s\n%.500s' "$first" "$line") last=
      ;;
    esac
  done
  printf '%s\n%.500s\n%s\n%s\n' "$first" "$last" "$notes" "$summary" >"$RESULT"
  exit "$status"
}

note() { echo '{"message_type":"note","note":"'"$1"'"}'; }

# Runs restic, and succeeds if the function $1 has an excuse for each of its errors.
excusing() {
  judge=$1 && shift
  { run "$@"; echo "restic status $?"; } | {
    status=1 counted= grave= noted=
    while IFS= read -r line; do
      case $line in
      'restic status '*) status=${line#restic status } && continue ;;
      'ignoring error'* | '{"message_type":"error"'*)
        if "$judge" "$line"; then
          case "$noted " in *" $excuse "*) ;; *) noted="$noted $excuse" && note "$excuse" ;; esac
          continue
        fi
        grave=1
        ;;
      '{"message_type":"status"'*) ;;
      *'Fatal: There were '*' errors'* | *'at least one source file could not be read'*)
        counted=1 && continue
        ;;
      esac
      printf '%s\n' "$line"
    done
    [ "$counted" ] && [ -z "$grave" ] || exit "$status"
  }
}

# A running application deletes files all the time. The scan only estimates the size.
has_vanished() {
  excuse=vanished item=${1##*\"item\":\"} && item=${item%\"\}}
  case $1 in
  *'"during":"scan"'*) excuse=scan ;;
  *"\"item\":\"$DATA\"}") return 1 ;;
  *'"Err":2},"during"'* | *'no such file or directory"},"during"'*) ;;
  *\\*) return 1 ;;
  '{"message_type":"error","error":{},'*) # restic 0.14 gives no cause for a folder.
    [ ! -e "$item" ] || return 1
    while [ "$item" ] && [ ! -e "$item" ]; do item=${item%/*}; done
    [ -x "$item" ]
    ;;
  *) return 1 ;;
  esac
}

# Some file systems, and some Pods, may not set owners, modes, times or extended attributes.
is_about_metadata() {
  case $1 in
  *'{"message":"xattr.'*' security.selinux: '* | *': xattr.'*' security.selinux: '*) excuse=labels ;;
  *'{"message":"xattr.'* | 'ignoring error'*': xattr.'*) excuse=attributes ;;
  *'{"message":"lchown '* | 'ignoring error'*': lchown '*) excuse=owners ;;
  *'{"message":"chmod '* | 'ignoring error'*': chmod '*) excuse=modes ;;
  *'{"message":"failed to restore timestamp'* | *'UtimesNano'*) excuse=times ;;
  *) return 1 ;;
  esac
  # Only its owner may change the volume's own folder, which is no news.
  case $1 in "ignoring error for $DATA: "* | *"\"item\":\"$DATA\"}") excuse=folder ;; esac
}

# Calls its arguments with each entry of the volume, and stops at the first that fails.
each_entry() {
  for entry in "$DATA"/* "$DATA"/.[!.]* "$DATA"/..?*; do
    case $entry in "$DATA/lost+found" | "$MARK") continue ;; esac
    [ -e "$entry" ] || [ -L "$entry" ] || continue
    "$@" "$entry" 2>&1 || return
  done
}

remove() { rm -rf -- "$1"; }

# Only root may change what is in a read-only folder. restic sets the saved modes afterwards.
make_writable() { chmod -R u+rwX -- "$DATA" 2>/dev/null || true; }

# Prints a file or folder that would stop an overwrite halfway.
first_locked() {
  find "$DATA" -path "$DATA/lost+found" -prune -o \( -type f -o -type d \) -print 2>/dev/null |
    while IFS= read -r entry; do
      [ -w "$entry" ] || [ -O "$entry" ] || [ ! -e "$entry" ] || { echo "$entry" && break; }
    done
}

# Runs a backup through its first argument, which is `run`, or `excusing` with a function.
back_up() {
  how=$1 && shift
  $how backup --json --host "$CLAIM" --exclude "$DATA/lost+found" --exclude "$MARK" "$@" "$DATA"
}

# Makes an empty repository here, and reports its two files, which its password encrypts.
task_init() {
  new=$RESTIC_CACHE_DIR/${RESTIC_REPOSITORY##*/}
  problem=$(restic --repo "$new" init 2>&1) || { echo "$problem" && return 1; }
  config=$(base64 "$new/config") && key=$(base64 "$new"/keys/*) || return
  echo '{"message_type":"summary","config":"'$config'","key":"'$key'"}'
}

# A backup trusts the index, and would not store again what a lost pack held. The check takes no
# lock, so a prune under way can make one try fail.
task_check() {
  problem=$(run --no-lock cat config) || { echo "$problem" && return 1; }
  run --no-lock --quiet check >/dev/null || run --no-lock --quiet check || return $DAMAGED
}

# Sets `tree` to the id of the root folder of the snapshot $1. restic prints each field on a line of
# its own and escapes the line breaks in texts, so no text can pass for this field. Its errors may
# quote anything, and are kept apart.
read_tree() {
  field='
  "tree": "'
  tree=$(restic $OPTIONS --no-lock cat snapshot "$1" 2>&3) || return 1
  case $tree in *"$field"*) tree=${tree#*"$field"} && tree=${tree%%\"*} ;; *) tree= ;; esac
} 3>&1

# Fails unless SNAPSHOT has the root folder TREE, if that is given. The status is $1 if the snapshot
# cannot be read.
check_tree() {
  [ "$TREE" ] || return 0
  read_tree "$SNAPSHOT" || return "$1"
  [ "$tree" = "$TREE" ] || { echo "$NOT_SIGNED" && return $NOT_BEGUN; }
}

# Runs a backup, and with NOTE_TREE notes the root folder of the snapshot that it has made.
noting_tree() {
  [ "$NOTE_TREE" ] || { "$@"; return; }
  { "$@"; echo "backup status $?"; } | {
    status=1 made=
    while IFS= read -r line; do
      case $line in
      'backup status '*) status=${line#backup status } && continue ;;
      '{"message_type":"summary"'*'"snapshot_id":"'*) made=${line##*\"snapshot_id\":\"} ;;
      esac
      printf '%s\n' "$line"
    done
    [ "$made" ] && read_tree "${made%%\"*}" && note "tree $tree"
    exit "$status"
  }
}

# Reads and authenticates every byte of SNAPSHOT. A dump alone passes over a folder that is lost.
task_read() {
  problem=$(run --no-lock cat config) || { echo "$problem" && return 1; }
  check_tree $DAMAGED || return
  restic $OPTIONS --no-lock ls "$SNAPSHOT" 2>&1 >/dev/null || return $DAMAGED
  restic $OPTIONS --no-lock dump "$SNAPSHOT" / 2>&1 >/dev/null || return $DAMAGED
}

# Prints a checksum of what restic's counts of files leave out: folders, links and their targets.
shape() {
  set -- $(find "$DATA" -path "$DATA/lost+found" -prune -o ! -type f -exec stat -c %N {} + |
    sort | sha256sum)
  echo "$1"
} 2>/dev/null

# Prints how many minutes ago the time in the field $1 of the JSON $2 was.
minutes_since() {
  case $2 in *"\"$1\":\""*) moment=${2#*\"$1\":\"} ;; *) return 1 ;; esac
  moment=${moment%%[.Z+]*}
  seconds=$(date -u -d "${moment%T*} ${moment#*T}" +%s) && echo $((($(date +%s) - seconds) / 60))
} 2>/dev/null

# Sets `parent` to the option that tells a backup which files it need not read. restic passes over
# a file whose size and times are as in the last snapshot. But a write through mmap to a page that
# is dirty already changes neither, and a page stays dirty for about half a minute. So the files
# that were written around the last backup are left out of a snapshot that serves as the parent.
choose_parent() {
  parent=--force recent=$RESTIC_CACHE_DIR/recent
  last=$(restic $OPTIONS --no-lock snapshots --json --latest 1 --host "$CLAIM" --path "$DATA" 2>&3)
  began=$(minutes_since time "$last") || return
  ended=$(minutes_since backup_end "$last") && [ "$ended" -gt 3 ] || ended=
  mkdir -p "$RESTIC_CACHE_DIR" && command -v find >/dev/null || return
  # A star stands for each character that would not be itself in a pattern.
  find "$DATA" -type f -mmin -$((began + 3)) ${ended:+-mmin +$((ended - 3))} 2>/dev/null |
    LC_ALL=C sed 's|[^A-Za-z0-9/._-]|*|g' >"$recent" || return
  [ -s "$recent" ] || { parent= && return; }
  made=$(back_up run --quiet --tag kbackup --exclude-file "$recent" "$@")
  case $made in *'"snapshot_id":"'*) made=${made##*\"snapshot_id\":\"} ;; *) return ;; esac
  parent=--parent=${made%%\"*}
  note "parent ${parent#*=}"
} 3>&1

# EXCLUDED has a pattern on each line. UNLOCK removes the locks of runs that have died.
# IS_FIRST says that the repository has no snapshot yet.
# FOR_OVERWRITE reads every file, also of a half-filled volume, and notes the shape for a comparison.
task_save() {
  if [ "$FOR_OVERWRITE" ]; then
    note "shape $(shape)"
    [ ! -e "$MARK" ] || note half-filled
  elif [ -e "$MARK" ]; then
    return $HALF_FILLED
  fi
  [ -z "$UNLOCK" ] || run unlock --quiet
  set -f && IFS='
'
  for pattern in $EXCLUDED; do
    case $pattern in /*) pattern=$DATA$pattern ;; *) pattern=$DATA/**/$pattern ;; esac
    set -- "$@" --exclude "$pattern"
  done
  unset IFS
  parent=--force
  [ "$FOR_OVERWRITE$IS_FIRST" ] || choose_parent "$@"
  noting_tree back_up 'excusing has_vanished' --tag kbackup $parent "$@"
  saved=$?
  [ "$FOR_OVERWRITE" ] || [ ! -e "$MARK" ] || return $HALF_FILLED
  return $saved
}

# Fails with NOT_EMPTY if the volume no longer holds just SNAPSHOT, with SIZE bytes in FILES files.
task_compare() {
  [ -z "$SHAPE" ] || [ "$SHAPE" = "$(shape)" ] || return $NOT_EMPTY
  problem=$(is_as_saved strictly) && return
  case $problem in "$DIFFERENT") return $NOT_EMPTY ;; esac
  echo "$problem" && return 1
}

# Makes the volume hold SNAPSHOT, which has SIZE bytes in FILES files, if those are known.
# OTHER_FILES says what becomes of the files that it has: they are replaced, kept, or an error.
# The mark holds CLAIM_UID if the volume was empty at first, so that all its files are a fill's.
# KEEP_MARK says that SNAPSHOT is of a half-filled volume, so that this one stays marked.
task_fill() {
  check_tree $NOT_BEGUN || return
  began=$CLAIM_UID
  if ! each_entry false; then
    problem=$(run --no-lock cat snapshot "$SNAPSHOT") || { echo "$problem" && return $NOT_BEGUN; }
    if [ "$OTHER_FILES" = replace ]; then
      began=
    elif ! is_half_filled; then
      # An earlier mover may have finished unseen.
      [ ! -e "$MARK" ] && is_as_saved strictly >/dev/null && return
      [ ! -e "$MARK" ] || return $HALF_FILLED
      [ "$OTHER_FILES" = keep ] || return $NOT_EMPTY
      note kept && return
    fi
    if locked=$(first_locked) && [ "$locked" ]; then
      [ -z "$HAS_OTHER_USER" ] || return $SQUASHED
      echo "its user may not change ${locked#"$DATA"/}, which another user owns" && return $NOT_BEGUN
    fi
    has_files=1
  fi
  mark || return
  # The mark's time tells a later mover until when the changes to files were this one's.
  { while sleep 1; do touch -c "$MARK"; done; } >/dev/null 2>&1 &
  beating=$!
  write_files
  written=$?
  kill $beating
  return $written
}

write_files() {
  help=$(restic restore --help)
  set -- --no-lock restore --json
  case $help in *--sparse*) set -- "$@" --sparse ;; esac
  # The label of the Pod that saved a file would keep every other Pod out.
  case $help in *--exclude-xattr*) set -- "$@" --exclude-xattr security.selinux ;; esac
  if [ "$has_files" ]; then
    make_writable
    in_place "$@"
    case $? in
    0) set -- "$@" --exclude "$DATA/*" ;; # That leaves the volume's own folder to restore.
    "$NOT_EMPTY") make_writable && each_entry remove || return ;;
    *) return 1 ;;
    esac
  fi
  excusing is_about_metadata "$@" --target / "$SNAPSHOT" || return
  is_as_saved || return
  [ "$KEEP_MARK" ] || { rm -f -- "$MARK" 2>&1; return; }
  { echo >"$MARK"; } 2>&1 && note half-filled
}

# Whether this claim's own fill began on an empty volume, in which nobody else has written since.
is_half_filled() {
  { read -r marked_by <"$MARK"; } 2>/dev/null && [ "$marked_by" ] || return 1
  [ "$marked_by" = "$CLAIM_UID" ] && ! has_later_writes && (SIZE= FILES= && is_as_saved >/dev/null)
}

# Whether a file may have been written over two seconds after the last mover's last sign of life.
has_later_writes() {
  ended=$RESTIC_CACHE_DIR/ended
  beat=$(stat -c %Y "$MARK") && mkdir -p "$RESTIC_CACHE_DIR" && touch -d "@$((beat + 3))" "$ended" &&
    later=$(find "$DATA" -path "$DATA/lost+found" -prune -o -type f -newer "$ended" -print) ||
    return 0
  [ "$later" ]
}

# Writes only what differs, so that a second try goes on where the first stopped. It returns
# NOT_EMPTY if the volume must be emptied instead.
in_place() {
  case $help in *--overwrite*) ;; *) return $NOT_EMPTY ;; esac
  [ "$SIZE" != 0 ] || return $NOT_EMPTY # restic deletes nothing for an empty snapshot.
  # restic would leave two names of one file linked, even if they were saved apart.
  find "$DATA" -path "$DATA/lost+found" -prune -o -type f -links +1 -exec rm -f -- {} + \
    2>/dev/null || return $NOT_EMPTY
  excusing is_harmless_in_place "$@" --delete --exclude /lost+found --exclude "/$MARK_NAME" \
    --target "$DATA" "$SNAPSHOT:$DATA" || return 1
  [ ! -e "$RESTIC_CACHE_DIR/blocked" ] || return $NOT_EMPTY
}

# restic cannot put a link or a pipe in the place of a folder that has files.
is_harmless_in_place() {
  case $1 in
  *'directory not empty'*) excuse=blocked && true >"$RESTIC_CACHE_DIR/blocked" ;;
  *) is_about_metadata "$1" ;;
  esac
}

# Marks the volume as half filled. With HAS_OTHER_USER, it gives way where root is squashed.
mark() {
  was_marked= && [ ! -e "$MARK" ] || was_marked=1
  if problem=$({ echo "$began" >"$MARK"; } 2>&1); then
    [ -z "$HAS_OTHER_USER" ] || [ -O "$MARK" ] && return
    [ "$was_marked" ] || rm -f -- "$MARK"
  elif [ -z "$HAS_OTHER_USER" ]; then
    echo "$problem" && return $NOT_BEGUN
  fi
  return $SQUASHED
}

# Compares the volume with SNAPSHOT. It reads only the files whose size or time differs.
is_as_saved() {
  found=$(back_up run --no-lock --dry-run --quiet --parent "$SNAPSHOT" --ignore-inode) || {
    echo "$found" && return 1
  }
  for wanted in '"files_new":0,' ${SIZE:+"\"total_bytes_processed\":$SIZE,"} \
    ${FILES:+"\"total_files_processed\":$FILES,"} ${1:+'"files_changed":0,'}; do
    case $found in
    *"$wanted"*) ;;
    *) echo "$DIFFERENT" && return 1 ;;
    esac
  done
}

# The first process ignores SIGTERM, and restic removes its lock only on SIGINT.
trap 'kill -INT 0; wait; exit 143' TERM
{ "task_$TASK"; echo "exit status $?"; } | report &
wait $!
