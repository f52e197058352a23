format: 1
checkpoints:
  - name: uhd-fast
    summary: The default. Scores the scene, and measures distortion in native-resolution windows
    sha256: 0b2c80f796171ba5817094dfda8690053fdd2a2822340a4e3e7cbb21676068e0
    scale: 0 to 100, higher is better; BIQ2021's ratings times 100
    data: BIQ2021's training split, and synthetic distortions of 84 openly licensed 4K images
    terms: BIQ2021 is "freely available for use and benchmarking", with no license file; see uhd-fast.md
    bf16: true
    measured: {biq2021_test_srcc: 0.882, clive_srcc: 0.765}
  - name: uhd-best
    summary: The most accurate. It adds SigLIP to the default
    sha256: f9c4cf30c481b96408ec3835b2f8169594e49aab463ed84e626e6e468b3a4709
    scale: 0 to 100, higher is better; BIQ2021's ratings times 100
    data: BIQ2021's training split, and synthetic distortions of 84 openly licensed 4K images
    terms: BIQ2021 is "freely available for use and benchmarking", with no license file; see uhd-best.md
    bf16: true
    measured: {biq2021_test_srcc: 0.887, clive_srcc: 0.785}
  - name: uhd-fast-v1
    summary: The uhd-fast of release 0.1.0, which mistakes smooth areas for distortion
    sha256: 0becce7599a710f94e338c3443f9f36eac7bf7b417e8292650a1d22a58c4accb
    scale: 0 to 100, higher is better; BIQ2021's ratings times 100
    data: BIQ2021's training split, and ranked groups from 16 openly licensed 4K images
    terms: BIQ2021 is "freely available for use and benchmarking", with no license file; see uhd-fast-v1.md
    measured: {biq2021_test_srcc: 0.881, clive_srcc: 0.724}
  - name: uhd-best-v1
    summary: The uhd-best of release 0.1.0, which also mistakes smooth areas for distortion
    sha256: db398ce617184ed83d1e35acb69767f302e7c68ce86c27d769df974aa0fdcc54
    scale: 0 to 100, higher is better; BIQ2021's ratings times 100
    data: The training splits of BIQ2021 and CLIVE, and the ranked groups of uhd-fast-v1
    terms: Those of uhd-fast-v1, and CLIVE's notice; see uhd-best-v1.md
    measured: {biq2021_test_srcc: 0.886, clive_test_srcc: 0.781}
  - name: gcn-clive
    summary: The paper's pipeline with GCN layers on a frozen ResNet-50, at CLIVE's 500 px scale
    sha256: 1b01427dc4b2516cee8bdb9d0314f6dcafefde732b944372464bdbbe228dc1c2
    scale: 0 to 100, higher is better; CLIVE's ratings
    data: CLIVE's training split, and ranked groups from 16 openly licensed 4K images
    terms: CLIVE is free for any purpose with its notice; see gcn-clive.md
    measured: {clive_test_srcc: 0.763}
  - name: aga-clive
    summary: gcn-clive with AGAIQA's adaptive graph attention layers
    sha256: eb6ea3c9241535d226366129fd62a3f8cf32fdac52aa064c88efab488b356fa4
    scale: 0 to 100, higher is better; CLIVE's ratings
    data: CLIVE's training split, and ranked groups from 16 openly licensed 4K images
    terms: CLIVE is free for any purpose with its notice; see gcn-clive.md
    measured: {clive_test_srcc: 0.790}
