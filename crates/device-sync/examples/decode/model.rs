//! The model's arithmetic, which knows nothing of devices.

use device_sync::Result;

/// The length of every vector. `kernels.ptx` is written for this number.
pub(crate) const WIDTH: usize = 32;
pub(crate) const LAYERS: usize = 100;

pub(crate) type Vector = [f32; WIDTH];
/// Two square matrices, each stored column by column.
pub(crate) type Layer = [Vec<f32>; 2];

/// Random weights, which are the same in every run.
pub(crate) fn weights() -> Vec<Layer> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut matrix = || (0..WIDTH * WIDTH).map(|_| rng.f32() - 0.5).collect();
    (0..LAYERS).map(|_| [matrix(), matrix()]).collect()
}

/// Sets `y` to the product of `matrix` and `x`, clamped.
pub(crate) fn dense(matrix: &[f32], x: &[f32], y: &mut [f32]) {
    y.fill(0.0);
    for (column, x) in matrix.chunks(WIDTH).zip(x) {
        y.iter_mut().zip(column).for_each(|(y, weight)| *y += weight * x);
    }
    y.iter_mut().for_each(|y| *y = y.clamp(-1.0, 1.0));
}

/// Moves `state` half way to `x`.
pub(crate) fn mix(x: &[f32], state: &mut [f32]) {
    state.iter_mut().zip(x).for_each(|(state, x)| *state = (*state + x) * 0.5);
}

/// Gives the output of each step. The largest element of one output chooses the next input, so a
/// step cannot be queued until the one before has been read back.
pub(crate) fn generate<E>(
    steps: usize,
    mut step: impl FnMut(&Vector) -> Result<Vector, E>,
) -> Result<Vec<Vector>, E> {
    let (mut outputs, mut token) = (Vec::new(), 0);
    for _ in 0..steps {
        let output = step(&std::array::from_fn(|at| f32::from(at == token)))?;
        token = (0..WIDTH).max_by(|&a, &b| output[a].total_cmp(&output[b])).unwrap_or(0);
        outputs.push(output);
    }
    Ok(outputs)
}

/// What every device must give, from a plain loop on this thread.
pub(crate) fn expected(layers: &[Layer], steps: usize) -> Result<Vec<Vector>> {
    let [mut state, mut hidden, mut update] = [[0.0; WIDTH]; 3];
    generate(steps, |input| {
        mix(input, &mut state);
        for [first, second] in layers {
            dense(first, &state, &mut hidden);
            dense(second, &hidden, &mut update);
            mix(&update, &mut state);
        }
        Ok(state)
    })
}
