// java.sh checks what this prints.
import static java.nio.file.StandardOpenOption.*;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.*;
import java.nio.file.*;
import java.util.concurrent.atomic.AtomicLong;

public class Work {
    static int descend(int depth) {
        return descend(depth + 1) + 1;
    }

    static void threads() throws Exception {
        AtomicLong sum = new AtomicLong();
        Thread[] threads = new Thread[4];
        for (int i = 0; i < threads.length; i++) {
            int first = i * 10000;
            threads[i] = new Thread(() -> {
                for (int n = first; n < first + 10000; n++) sum.addAndGet(Long.parseLong(Integer.toString(n)));
            });
            threads[i].start();
        }
        System.gc();
        for (Thread thread : threads) thread.join();
        System.out.printf("sum %d%n", sum.get());
    }

    // The virtual machine learns of both through SIGSEGV.
    static void faults(int[] nothing) {
        try {
            descend(0);
        } catch (StackOverflowError e) {
            System.out.println("overflow caught");
        }
        try {
            nothing[0]++;
        } catch (NullPointerException e) {
            System.out.println("null caught");
        }
    }

    static void channels() throws Exception {
        Path path = Path.of("mapped");
        FileChannel file = FileChannel.open(path, CREATE, READ, WRITE);
        file.lock();
        var mapped = file.map(FileChannel.MapMode.READ_WRITE, 0, 8192);
        mapped.put(5000, (byte) 42);
        mapped.force();
        System.out.printf("mapped %d%n", Files.readAllBytes(path)[5000]);

        ServerSocketChannel server = ServerSocketChannel.open();
        server.bind(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0));
        SocketChannel client = SocketChannel.open(server.getLocalAddress());
        Selector selector = Selector.open();
        client.configureBlocking(false).register(selector, SelectionKey.OP_READ);
        file.transferTo(5000, 1, server.accept());
        selector.select();
        ByteBuffer received = ByteBuffer.allocate(1);
        client.read(received);
        System.out.printf("socket %d%n", received.get(0));
    }

    public static void main(String[] arguments) throws Exception {
        threads();
        faults(null);
        channels();
        Process child = new ProcessBuilder("sh", "-c", "exit 42").start();
        System.out.printf("child %d%n", child.waitFor());
    }
}
