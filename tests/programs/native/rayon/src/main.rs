use rayon::prelude::*;
use std::sync::Mutex;

static TOTALS: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn add_row(row: u64) {
    *TOTALS.lock().unwrap() += row;
}

#[inline(never)]
fn sum_rows() {
    (0..64u64).into_par_iter().for_each(add_row);
}

fn main() {
    sum_rows();
    println!("ready");
    if std::env::args().nth(1).unwrap() == "caller_holds_the_lock" {
        let _guard = TOTALS.lock().unwrap();
        sum_rows();
    }
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
