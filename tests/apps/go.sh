# shellcheck shell=sh
# gojq gives the collector work. webhook serves HTTP, starts programs and handles signals.
same 'the sum' "$(gojq -n '[range(20000) | {n: ., text: tostring}] | map(.text | tonumber) | add')" 199990000

cat >hooks.json <<'END'
[{"id": "double", "execute-command": "/usr/bin/expr", "include-command-output-in-response": true,
  "pass-arguments-to-command": [
    {"source": "url", "name": "n"}, {"source": "string", "name": "*"}, {"source": "string", "name": "2"}]}]
END
webhook -hooks hooks.json -ip 127.0.0.1 -port 9000 -verbose >screen 2>&1 &
server=$!
shows 'serving hooks'
clients=
for n in 1 2 3 4; do
    wget -q -O "reply$n" "http://127.0.0.1:9000/hooks/double?n=$n" &
    clients="$clients $!"
done
for client in $clients; do wait "$client"; done
same 'the replies' "$(cat reply? | xargs)" '2 4 6 8'
kill -USR1 $server
shows 'caught USR1'
