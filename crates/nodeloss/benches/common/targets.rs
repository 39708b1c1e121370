//! Holds measured ratios against their targets.

/// A ratio of two figures from the same run, and the most that it may be.
pub struct Target {
    name: String,
    ratio: f64,
    most: f64,
}

impl Target {
    pub fn new(name: &str, ratio: f64, most: f64) -> Self {
        Self { name: name.to_owned(), ratio, most }
    }

    fn is_met(&self) -> bool {
        self.ratio <= self.most
    }
}

/// A ratio below one is easier to read as a fraction.
pub fn fraction(ratio: f64) -> String {
    if ratio < 1.0 { format!("1/{:.1}", ratio.recip()) } else { format!("{ratio:.1}") }
}

/// Prints the table, and returns whether every target is met.
pub fn report(targets: &[Target]) -> bool {
    println!("\n{:56} {:>8} {:>8}", "Ratio", "Measured", "At most");
    for target in targets {
        let (ratio, most) = (fraction(target.ratio), fraction(target.most));
        let result = if target.is_met() { "met" } else { "MISSED" };
        println!("{:56} {ratio:>8} {most:>8}  {result}", target.name);
    }
    targets.iter().all(Target::is_met)
}
