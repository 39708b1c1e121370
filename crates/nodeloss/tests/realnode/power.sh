#!/usr/bin/env bash
# The virtual machine's power switch. It speaks a fence agent's protocol, and works through QEMU's monitor.
# Usage: echo action=on|off|status | power.sh MONITOR_SOCKET
set -euo pipefail
readonly SOCKET=$1
monitor() { printf '%s\n' "$@" | socat -t 20 - "UNIX-CONNECT:$SOCKET"; }

case $(sed -n 's/^action=//p') in
  # The CPU stops at once, and the reset discards whatever was not yet on the disk.
  off) monitor stop system_reset >/dev/null ;;
  on) monitor cont >/dev/null ;;
  status)
    case $(monitor 'info status') in
      *'VM status: running'*) echo 'Status: ON' ;;
      *'VM status: paused'*) echo 'Status: OFF' && exit 2 ;;
      *) exit 1 ;;
    esac
    ;;
  *) exit 1 ;;
esac
