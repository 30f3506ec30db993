# shellcheck shell=sh disable=SC3045 # BusyBox and dash both have `ulimit -n`.
# nginx holds 10,000 connections at once, and answers on each of them twice.
ulimit -n 20000
mkdir pages
for page in 0 1 2 3 4 5 6 7 8 9; do echo "page $page" >"pages/$page"; done
cat >nginx.conf <<END
worker_processes 1;
error_log $PWD/errors warn;
events { worker_connections 12000; }
http {
    access_log off;
    keepalive_timeout 1h;
    client_header_timeout 1h;
    server {
        listen 8080 backlog=4096;
        root $PWD/pages;
        location /status { stub_status; }
    }
}
END
nginx -c "$PWD/nginx.conf"
subject 8080 10000 >result
has result '^20000 answers$' '^Active connections: 10001 '
same "nginx's log" "$(cat errors)" ""
