# shellcheck shell=sh
# Follows children, attaches to a running process, and injects a fault.
echo hello >note
strace -f -o log sh -c 'cat note missing | wc -c; kill -USR1 $$' || same 'the status' $? 138
has log 'execve\("/[a-z/]*/cat", \["cat", "note", "missing"\]' 'openat\(AT_FDCWD, "note", O_RDONLY' \
    'ENOENT \(No such file or directory\)' 'write\(1, "6\\n", 2' '\+\+\+ exited with 1 \+\+\+' \
    '--- SIGUSR1 \{si_signo=SIGUSR1, si_code=SI_USER' '\+\+\+ killed by SIGUSR1 \+\+\+'

mkfifo pipe
sh -c 'read -r line <pipe; echo "$line" >copy' &
reader=$!
strace -o attached -p $reader 2>screen &
shows attached
echo text >pipe
wait $!
wait $reader
has attached 'write\(1, "text\\n", 5\) += 5' 'exit_group\(0\)'

strace -o injected -e trace=mkdir,mkdirat -e inject=mkdir,mkdirat:error=ENOSPC mkdir folder 2>complaint || true
has complaint 'No space left on device'
[ ! -e folder ] || fail 'the call was made'
