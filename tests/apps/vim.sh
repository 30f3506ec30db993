# shellcheck shell=sh
# Types into vim: an edit, a filter through another program, and a job on a pty of vim's own.
printf '%s\n' pear apple fig >fruit
on_terminal 'vim -u NONE -N fruit'
shows '"fruit" 3L'
eventually test -f .fruit.swp
printf 'Gobanana\033:%%!sort\r' >&3
shows '4 lines filtered'
printf ':%%s/fig/\\=&columns/\r:w\r' >&3
shows 'written'
printf ':terminal expr 6000 + 789\r' >&3
shows 6789
printf ':qa!\r' >&3
wait $!
same 'the file' "$(xargs <fruit)" 'apple banana 80 pear'
same 'the swap files' "$(find . -name '*.swp')" ''
