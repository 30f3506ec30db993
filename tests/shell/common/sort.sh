#!/bin/sh
# Sorting scrambled numbers and records.
awk 'BEGIN { for (i = 1; i <= 10000; i++) print i * 7919 % 10007, "key" i % 13 }' >records
sort -n records | sed -n '1p;5000p;$p'
sort -k2,2 -k1,1nr records | md5sum
cut -d' ' -f2 records | sort | uniq -c | sort -k1,1nr -k2 | head -n 4
sort -u -o records records
sort -c records
md5sum records
