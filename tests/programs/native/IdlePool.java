import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** The main thread has returned, and the pool's threads keep the JVM alive, as in most servers. */
public class IdlePool {
    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(4);
        for (int i = 0; i < 4; i++) pool.submit(() -> {}).get();
        var listener = new java.net.ServerSocket(0, 1, java.net.InetAddress.getLoopbackAddress());
        pool.submit(listener::accept);
        System.out.println("ready");
    }
}
