use std::panic;

trait Shape {
    fn area(&self) -> u32;
}

struct Square(u32);

impl Shape for Square {
    #[inline(never)]
    fn area(&self) -> u32 {
        assert!(self.0 % 2 == 0, "odd");
        self.0 * self.0
    }
}

#[inline(never)]
fn measure(shape: &dyn Shape) -> u32 {
    shape.area() + 1
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    for side in 0..10 {
        println!("{:?}", panic::catch_unwind(|| measure(&Square(side))).ok());
    }
}
