// node.sh checks what this prints.
const { execFile } = require('child_process');
const { randomBytes } = require('crypto');
const { once } = require('events');
const fs = require('fs');
const http = require('http');
const { buffer } = require('stream/consumers');
const { promisify } = require('util');
const { Worker, isMainThread, parentPort } = require('worker_threads');
const zlib = require('zlib');

function countPrimes(below) {
  let count = 0;
  for (let n = 2; n < below; n++) {
    let divisor = 2;
    while (divisor * divisor <= n && n % divisor) divisor++;
    if (divisor * divisor > n) count++;
  }
  return count;
}

async function main() {
  const data = randomBytes(300000);
  await fs.promises.writeFile('data', data);
  const server = http.createServer((_, reply) => fs.createReadStream('data').pipe(zlib.createGzip()).pipe(reply));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const [reply] = await once(http.get({ host: '127.0.0.1', port: server.address().port }), 'response');
  console.log('served', data.equals(await buffer(reply.pipe(zlib.createGunzip()))));
  server.close();

  fs.mkdirSync('watched');
  const watcher = fs.watch('watched');
  fs.writeFileSync('watched/note', 'text');
  console.log('watched', (await once(watcher, 'change'))[1]);

  console.log('worker', ...(await once(new Worker(__filename), 'message')));
  console.log('child', (await promisify(execFile)('expr', ['6', '*', '7'])).stdout.trim());

  const signalled = once(process, 'SIGUSR2');
  process.kill(process.pid, 'SIGUSR2');
  console.log('signal', (await signalled)[0]);
  // Until now, it has kept the loop alive.
  watcher.close();
}

if (isMainThread) main();
else parentPort.postMessage(countPrimes(100000));
