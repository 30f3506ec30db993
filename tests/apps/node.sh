# shellcheck shell=sh
# The event loop, its pool of threads, a worker and the compiler.
node /tests/work.js >out
has out '^served true$' '^watched note$' '^worker 9592$' '^child 42$' '^signal SIGUSR2$'
