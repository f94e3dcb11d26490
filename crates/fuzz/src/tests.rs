use std::panic;

use fastrand::Rng;

use super::mutate::mutate;
use super::*;

fn seeds() -> Vec<(PathBuf, Vec<u8>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/traces");
    let paths = (folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

#[test]
fn each_seed_is_a_file_with_ops_and_steps() {
    for (path, seed) in seeds() {
        let json = exercise(&seed).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let report = &fuzzing::parse(&json)[0];
        assert!(
            !report.ops.is_empty() && !report.steps.is_empty(),
            "{path:?}"
        );
    }
}

#[test]
fn a_damaged_file_is_reported_on_or_refused() {
    const ROUNDS: u64 = 100;
    for (path, seed) in seeds() {
        let mut reported = 0;
        for round in 0..ROUNDS {
            let (mut file, mut random) = (seed.clone(), Rng::with_seed(round));
            for _ in 0..=round % 4 {
                mutate(&mut file, &mut random);
            }
            let Ok(is_reported) = panic::catch_unwind(|| exercise(&file).is_ok()) else {
                panic!(
                    "{path:?} in round {round}:\n{}",
                    String::from_utf8_lossy(&file)
                );
            };
            reported += u64::from(is_reported);
        }
        assert!(
            (ROUNDS / 5..ROUNDS).contains(&reported),
            "{path:?}: {reported} were reported on"
        );
    }
}
