/** Two threads take two monitors in opposite orders. With "idle", it only waits for work. */
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Phaser;

public class Accounts {
    static final Object checking = new Object(), savings = new Object();
    static final Phaser bothHoldOne = new Phaser(3);

    static void transfer(Object from, Object to) {
        synchronized (from) {
            bothHoldOne.arriveAndAwaitAdvance();
            synchronized (to) {}
        }
    }

    public static void main(String[] words) throws InterruptedException {
        if (words[0].equals("idle")) {
            System.out.println("ready");
            new LinkedBlockingQueue<Runnable>().take().run();
        }
        Thread deposit = new Thread(() -> transfer(checking, savings), "deposit");
        deposit.start();
        new Thread(() -> transfer(savings, checking), "withdraw").start();
        bothHoldOne.arriveAndAwaitAdvance();
        System.out.println("ready");
        deposit.join();
    }
}
