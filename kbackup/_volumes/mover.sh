# What a mover Pod runs. It needs restic, base64 and rm.
# Variables: TASK (init, save or fill), DATA, RESULT, CLAIM, SNAPSHOT, UNLOCK, OVERWRITE, OPTIONS,
# and restic's own. The exit status is restic's, or 90 if the volume holds files that it must keep, or
# 91 if it failed before it wrote anything. Kubernetes would turn a doubled dollar sign into one.

MARK=$DATA/.kbackup-filling

run() { restic $OPTIONS "$@" 2>&1; }

# Passes lines on to the log, and puts the first problems, the last one and the summary into RESULT.
report() {
  status=1 count=0 first= last= summary= own= others=
  while IFS= read -r line; do
    printf '%.2000s\n' "$line"
    case $line in
    'exit status '*) status=${line#exit status } ;;
    *'"message_type":"summary"'*) summary=$line ;;
    *'"message_type":"status"'* | '') ;;
    # Only its owner may set the mode of the volume's own folder.
    "ignoring error for $DATA: "* | *"\"item\":\"$DATA\"}") own=1 ;;
    *'There were '*' errors'*) ;;
    *)
      case $line in 'ignoring error'* | *'"message_type":"error"'* | *Fatal:*) others=1 ;; esac
      count=$((count + 1)) last=$line
      [ $count -gt 3 ] || first=$(printf '%s\n%.500s' "$first" "$line") last=
      ;;
    esac
  done
  printf '%s\n%.500s\n%s\n' "$first" "$last" "$summary" >"$RESULT"
  if [ "$TASK" = fill ] && [ "$status" = 1 ] && [ "$own" ] && [ -z "$others" ]; then status=0; fi
  exit "$status"
}

# Calls its arguments with each entry of the volume, and stops at the first that fails.
each_entry() {
  for entry in "$DATA"/* "$DATA"/.[!.]* "$DATA"/..?*; do
    case $entry in "$DATA/lost+found" | "$MARK") continue ;; esac
    [ -e "$entry" ] || [ -L "$entry" ] || continue
    "$@" "$entry" 2>&1 || return
  done
}

remove() { rm -rf -- "$1" 2>/dev/null || { chmod -R u+rwx -- "$1" && rm -rf -- "$1"; }; }

back_up() { run backup --json --host "$CLAIM" --exclude "$DATA/lost+found" "$@" "$DATA"; }

# Makes an empty repository here, and reports its two files, which its password encrypts.
init() {
  new=$RESTIC_CACHE_DIR/${RESTIC_REPOSITORY##*/}
  problem=$(restic --repo "$new" init 2>&1) || { echo "$problem" && return 1; }
  config=$(base64 "$new/config") && key=$(base64 "$new"/keys/*) || return
  echo '{"message_type":"summary","config":"'$config'","key":"'$key'"}'
}

save() {
  [ -z "$UNLOCK" ] || run unlock --quiet # It removes only the locks of runs that have died.
  back_up --tag kbackup
}

fill() {
  if ! each_entry false; then
    problem=$(run --no-lock cat snapshot "$SNAPSHOT") || { echo "$problem" && return 91; }
    if [ -z "$OVERWRITE" ] && [ ! -e "$MARK" ]; then
      # An earlier mover may have finished unseen. Then the repository has every byte.
      found=$(back_up --no-lock --dry-run --quiet) || return 90
      case $found in *'"data_blobs":0,'*) ;; *) return 90 ;; esac
    fi
  fi
  true 2>&1 >"$MARK" || return 91
  each_entry remove || return
  run --no-lock restore --json --target / "$SNAPSHOT"
}

# The first process ignores SIGTERM, and restic removes its lock only on SIGINT.
trap 'kill -INT 0; wait; exit 143' TERM
{ "$TASK"; echo "exit status $?"; } | report &
wait $! || exit
[ "$TASK" != fill ] || rm -f -- "$MARK"
