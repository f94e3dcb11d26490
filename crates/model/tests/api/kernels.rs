//! Kernels' short names.

use std::collections::HashSet;

use inferometer_model::{is_communication, kernel_name};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

#[test]
fn a_short_plain_name_stays_as_it_is() {
    for name in [
        "ampere_sgemm_32x128_nn",
        "triton_poi_fused_0",
        "my kernel (v2)",
        "_Zebra",
        "añadir",
    ] {
        assert_eq!(&*kernel_name(name), name);
    }
    assert_eq!(&*kernel_name("attn_fwd.kd"), "attn_fwd");
}

#[test]
fn the_function_and_a_wrappers_functor_stay_readable() {
    for (full, readable) in [
        ("scale(float*, int)", "scale"),
        (
            "void vllm::moe::topk<c10::Half, 8>(c10::Half const*)",
            "vllm::topk",
        ),
        (
            "void at::native::(anonymous namespace)::gather<float>(float*)",
            "gather",
        ),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(int)",
            "gemvx::kernel",
        ),
        (
            "std::enable_if<(4)<(8), void>::type lib::pack<4>(int)",
            "lib::pack",
        ),
        (
            "void cutlass::Kernel2<cutlass_80_sgemm_64x64>(cutlass_80_sgemm_64x64::Params)",
            "cutlass_80_sgemm_64x64",
        ),
        (
            "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<2> > >(int)",
            "FlashAttnFwdSm90",
        ),
        (
            "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl<\
             at::native::BinaryFunctor<c10::Half, float, bool, at::native::MulFunctor<float> > >\
             (at::TensorIteratorBase&)::{lambda(int)#1}>(int)",
            "elementwise_kernel<MulFunctor>",
        ),
    ] {
        let name = kernel_name(full);
        assert_eq!(name.split_once('~').map(|(start, _)| start), Some(readable));
    }
}

#[test]
fn a_kernel_has_one_name_however_its_profiler_spells_it() {
    let spellings: [&[&str]; 3] = [
        &[
            "_ZN12_GLOBAL__N_14normILj4ELb1EfEEvPKT1_i",
            "_ZN12_GLOBAL__N_14normILj4ELb1EfEEvPKT1_i.kd",
            "void (anonymous namespace)::norm<4u, true, float>(float const*, int)",
            "void (anonymous namespace)::norm<4u, true, float>(float const*, int) [clone .kd]",
            "void <unnamed>::norm<(unsigned int)4, (bool)1, float>(const T3 *, int)",
        ],
        &[
            "void run<add<float>(float const&)::{lambda(int)#2}>(add<float>(float const&)::{lambda(int)#2})",
            "void run<void add<float>(const T1 &)::[lambda(int) (instance 2)]>(T1)",
        ],
        &[
            "_Z4eachIiJEEvT_DpT0_",
            "void each<int>(int)",
            "void each<int>(T1, T2...)",
        ],
    ];
    for spellings in spellings {
        let names = HashSet::<_>::from_iter(spellings.iter().map(|full| kernel_name(full)));
        assert_eq!(names.len(), 1, "{names:?}");
    }
}

/// Users' queries and saved reports hold these names. The hash is FNV-1a, with its halves XORed.
#[test]
fn a_name_is_the_same_in_every_process_and_release() {
    let fnv = b"scale ( float *, int "
        .iter()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
    let expected = format!("scale~{:08x}", (fnv ^ (fnv >> 32)) as u32);
    assert_eq!(*kernel_name("scale(float*, int)"), expected);
}

#[test]
fn different_kernels_stay_apart() {
    let long = "Cijk_Alik_Bljk_".repeat(40);
    let kernels = [
        "void a::f<float, 1, 28>(float*)",
        "void a::f<float, 12, 8>(float*)",
        "void a::f<float, -12, 8>(float*)",
        "void a::f<float const, 12, 8>(float*)",
        "void a::f<float, 12, 8>(float*, int)",
        "void a::b::f<float, 12, 8>(float*)",
        "void f<g()::{lambda()#1}>()",
        "void f<g()::{lambda()#2}>()",
        "f(float*)",
        "f(double*)",
        "f",
        &format!("{long}WG32"),
        &format!("{long}WG64"),
    ];
    assert_eq!(HashSet::from(kernels.map(kernel_name)).len(), kernels.len());
}

#[test]
fn hostile_names_are_cut() {
    // Each type is a pair of the one before, so the text would double 35 times.
    let digits = ('0'..='9').chain('A'..='Y');
    let doubling = String::from_iter(digits.map(|at| format!("S_IS{at}_S{at}_E")));
    for full in [
        format!("_Z1f1AIiiE{doubling}"),
        format!("_Z1f{}i", "P".repeat(50_000)),
        format!("void f{}{}()", "<a".repeat(9_000), ">".repeat(9_000)),
        format!("void f<{}>({})", "a::".repeat(9_000), "T1,".repeat(9_000)),
        "é".repeat(1 << 20),
    ] {
        assert!(kernel_name(&full).len() <= 68);
    }
}

#[test]
fn collectives_are_communication_by_their_full_or_short_name() {
    for (full, expected) in [
        (
            "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)",
            true,
        ),
        ("rccl_main_kernel", true),
        ("mscclKernel_Sum_half_Simple(ncclDevComm*)", true),
        (
            "void vllm::cross_device_reduce_1stage<__half, 2>(vllm::RankData*)",
            true,
        ),
        (
            "void tensorrt_llm::kernels::oneShotAllReduceKernel<half, 4>(Params)",
            true,
        ),
        (
            "void deep_ep::internode_ll::dispatch<true, 7168>(void*)",
            true,
        ),
        ("two_shot_all_reduce_kernel", true),
        ("small_reduce_kernel", false),
        (
            "void at::native::reduce_kernel<512, 1, at::native::MeanOps<float> >(int)",
            false,
        ),
        ("void gemm<float>(ncclComm*)", false),
    ] {
        assert_eq!(is_communication(full), expected, "{full}");
        assert_eq!(is_communication(&kernel_name(full)), expected, "{full}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_name_gets_short(parts in vec(select(&[
        "void ", "<", ">", "(", ")", "::", ",", "T1", "...", "é", "7", "Kernel", "_Z", "{", "}",
        "vectorized_elementwise_kernel", "a_functor_with_a_name_that_goes_on_and_on_and_on",
    ][..]), 0..12)) {
        prop_assert!(kernel_name(&parts.concat()).len() <= 68);
    }
}
