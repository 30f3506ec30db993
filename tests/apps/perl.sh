# shellcheck shell=sh
# Workers add to a locked file, and a server answers over TCP.
perl /tests/work.pl >out
has out '^total 200$' '^reply DESSERTS$' '^alarm interrupts$' '^signal 15$'
seq 2000 >numbers
perl -i.old -ne 'print if /^(\d)\1+$/' numbers
same 'the edited file' "$(wc -l <numbers) $(wc -l <numbers.old)" '19 2000'
