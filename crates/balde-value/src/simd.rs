//! Runs a loop with the widest vector instructions that this CPU has, so that one binary is
//! fast on new processors and still runs on old ones.

/// Compiles the expression once per instruction set and picks one at run time.
#[macro_export]
macro_rules! simd {
    ($body:expr) => {
        $crate::simd::dispatch(
            #[inline(always)]
            || $body,
        )
    };
}

#[doc(hidden)]
#[multiversion::multiversion(targets(
    "x86_64+avx512f+avx512bw+avx512vl+avx512dq+avx2+bmi1+bmi2+lzcnt+popcnt",
    "x86_64+avx2+bmi1+bmi2+lzcnt+popcnt",
))]
pub fn dispatch<R, F: FnOnce() -> R>(body: F) -> R {
    body()
}
