#!/bin/sh
# Here-documents, descriptors, and commands that cannot run.
name=world
cat <<END
hello $name, $(echo nested | tr n N)
END
wc -c <<END
$(seq 20000)
END

exec 3>file
echo one >&3
(echo two >&3)
exec 3>&-
echo three >>file
{ read -r first && echo "first: $first" && cat; } <file
{ echo out && echo err >&2; } 2>&1 >/dev/null | sed 's/^/piped /'
echo through | cat /dev/stdin
(set -C && echo again >file) 2>/dev/null || echo "no clobbering"
echo full 2>/dev/null >/dev/full || echo "no room"

printf '#!/bin/sh\necho "script got $*"\n' >script
./script 2>/dev/null || echo "not executable: $?"
chmod +x script
./script a 'b c'
./missing 2>/dev/null || echo "missing: $?"
