//! Formats, counts, parses and sorts words with Rust's standard library. It is run as workload.h's are.
use std::collections::BTreeMap;
use std::time::Instant;

#[no_mangle]
#[inline(never)]
pub fn root(round: usize, size: usize) -> usize {
    let mut totals = BTreeMap::new();
    for i in 0..size {
        let line = format!("item{} = {:.2}", (i * 7919 + round) % 97, i as f64 / 7.0);
        let (name, price) = line.split_once(" = ").unwrap();
        *totals.entry(name.to_uppercase()).or_insert(0.0) += price.parse::<f64>().unwrap();
    }
    let mut lines: Vec<String> = totals.iter().map(|pair| format!("{pair:?}")).collect();
    lines.sort_by_key(String::len);
    lines.join("\n").len()
}

fn main() {
    let number = |at, default| std::env::args().nth(at).map_or(default, |word| word.parse().unwrap());
    let (rounds, size) = (number(1, 3), number(2, 100));
    let began = Instant::now();
    let checksum: usize = (0..rounds).map(|round| root(round, size)).sum();
    println!("checksum {checksum}");
    eprintln!("seconds {:.6}", began.elapsed().as_secs_f64());
}
