// chain::main > chain::Worker<T>::outer > chain::leaf (inlined)
struct Worker<T>(T);

#[inline(always)]
fn leaf(rounds: u64) -> u64 {
    let (mut x, mut i) = (3u64, 0);
    while i < rounds {
        x = x.wrapping_mul(x) ^ i;
        i += 1;
    }
    x
}

impl<T: Into<u64> + Copy> Worker<T> {
    #[inline(never)]
    fn outer(&self) -> u64 {
        leaf(self.0.into())
    }
}

fn main() {
    let rounds = 80_000_000 * std::env::args().count() as u32;
    println!("{}", Worker(rounds).outer());
}
