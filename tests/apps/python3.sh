# shellcheck shell=sh
# Modules of the standard library that do real work from the command line: a threaded web server,
# archives, and a pool of processes that compiles.
mkdir site
cp /usr/lib/python3.11/json/*.py site
python3 -m compileall -q -j 2 site
same 'the compiled files' "$(find site -name '*.pyc' | wc -l)" 5
python3 -m tarfile -c site.tar.xz site

python3 -u -m http.server --bind 127.0.0.1 8000 >screen 2>&1 &
server=$!
shows 'Serving HTTP'
wget -q -O fetched.tar.xz http://127.0.0.1:8000/site.tar.xz
python3 -m tarfile -e fetched.tar.xz copy
diff -r site copy/site
kill $server
wait $server || same 'the status of the server' $? 143

same 'the JSON' "$(echo '{"b": [1, 2], "a": null}' | python3 -m json.tool --sort-keys --compact)" '{"a":null,"b":[1,2]}'
