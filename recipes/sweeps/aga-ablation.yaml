# AGAIQA with and without GAB, ASM and PHP.
#
#     zoo compare aga-ablation data.root=KonIQ --out runs/aga-ablation
#
# Without PHP, the last Swin block moves into `model.layers`, and the ordinal branch is removed.
format: 1
recipes: [aga-iqa]
variants:
  GAB ASM PHP: {}
  ASM PHP: &no-gab {model.layers.2.gab: false, model.layers.6.gab: false}
  GAB PHP: &no-asm {model.layers.2.asm: false, model.layers.6.asm: false}
  PHP:
    model.layers: [transposed_attention, &wide {name: project, width: 768}, swin,
                   transposed_attention, &narrow {name: project, width: 384}]
  GAB ASM: &no-php
    model.layers: [transposed_attention, *wide, &aga {name: aga, edges: per_edge, block: plain},
                   swin, transposed_attention, *narrow, *aga, swin]
    model.readout: patch_weighted
    loss: mse
  ASM: {<<: [*no-php, *no-gab]}
  GAB: {<<: [*no-php, *no-asm]}
  none:
    <<: *no-php
    model.layers: [transposed_attention, *wide, swin, transposed_attention, *narrow, swin]
