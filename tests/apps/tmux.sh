# shellcheck shell=sh
# A client on a terminal, which it passes to its server, with a shell and job control in a pane.
export LC_ALL=C.UTF-8
pane_has() { tmux -L inner capture-pane -p >screen && grep -Eq -e "$1" screen; }
type_in() { tmux -L outer send-keys "$@"; }
runs() { [ "$(tmux -L inner display -p '#{pane_current_command}')" = "$1" ]; }

tmux -L inner new-session -d 'exec sh'
tmux -L outer new-session -d -x 90 -y 31 'TMUX= exec tmux -L inner attach'
attached() { [ -n "$(tmux -L inner list-clients)" ]; }
eventually attached
# shellcheck disable=SC2016 # The shell in the pane expands it.
type_in 'echo $((6 * 7)) $(stty size)' Enter
eventually pane_has '42 30 90$'
same 'what the client drew' "$(eventually sh -c 'tmux -L outer capture-pane -p | grep -o "42 30 90"')" '42 30 90'

type_in 'sleep 1000' Enter
eventually runs sleep
type_in C-c
eventually runs sh
tmux -L outer resize-window -x 70 -y 21
resized() { type_in 'stty size' Enter && pane_has '^20 70$'; }
eventually resized

type_in C-b %
two_panes() { [ "$(tmux -L inner list-panes | wc -l)" = 2 ]; }
eventually two_panes
tmux -L inner kill-server
ended() { ! tmux -L outer has-session 2>/dev/null; }
eventually ended
