# shellcheck shell=sh
# Debian's nginx, as it is configured, for the host's curl.
nginx
serve
has /var/log/nginx/access.log '^10\.0\.2\.2 .*"GET /blob HTTP/1\.1" 200 4000000 '
same "nginx's complaints" "$(grep -Ev '\[notice\]' /var/log/nginx/error.log || true)" ""
