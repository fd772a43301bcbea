// Rust's waits. The first argument names the scenario.
use std::sync::{mpsc, Arc, Barrier, Condvar, Mutex, Once, RwLock};
use std::thread::{self, sleep};
use std::time::Duration;

static TABLE: RwLock<u32> = RwLock::new(0);
static COUNT: Mutex<u32> = Mutex::new(0);
static SETUP: Once = Once::new();

fn start(name: &str, run: impl FnOnce() + Send + 'static) {
    thread::Builder::new().name(name.into()).spawn(run).unwrap();
}

fn park() {
    loop {
        thread::park();
    }
}

fn every_kind() {
    let _guards = (COUNT.lock(), TABLE.write());
    let (_sender, empty) = mpsc::channel::<u8>();
    let (full, _receiver) = mpsc::sync_channel(1);
    start("mutex", || drop(COUNT.lock()));
    start("reader", || drop(TABLE.read()));
    start("writer", || drop(TABLE.write()));
    start("condvar", || drop(Condvar::new().wait(Mutex::new(0).lock().unwrap())));
    start("receiver", move || empty.iter().for_each(drop));
    start("sender", move || (0..2).for_each(|n| full.send(n).unwrap()));
    SETUP.call_once(|| {
        start("once", || SETUP.call_once(park));
        println!("ready");
        park();
    });
}

#[inline(never)]
fn transfer(from: &Mutex<u32>, to: &Mutex<u32>, both: &Barrier) {
    let mut from = from.lock().unwrap();
    both.wait();
    println!("ready");
    *to.lock().unwrap() += std::mem::take(&mut *from);
}

fn heap_mutex_order() {
    let (a, b) = (Arc::new(Mutex::new(1)), Arc::new(Mutex::new(2)));
    let both = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| transfer(&a, &b, &both));
        scope.spawn(|| transfer(&b, &a, &both));
    });
}

// Healthy: the writer has dropped its read guard, and waits for a reader that polls.
fn slow_reader() {
    let (reading, started) = mpsc::channel();
    start("poller", move || {
        let _guard = TABLE.read();
        reading.send(()).unwrap();
        (0..3000).for_each(|_| sleep(Duration::from_millis(100)));
    });
    started.recv().unwrap();
    let seen = *TABLE.read().unwrap();
    println!("ready");
    *TABLE.write().unwrap() = seen + 1;
}

fn parked_service() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    start("listener", move || listener.incoming().for_each(drop));
    println!("ready");
    park();
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "every_kind" => every_kind(),
        "heap_mutex_order" => heap_mutex_order(),
        "slow_reader" => slow_reader(),
        _ => parked_service(),
    }
}
