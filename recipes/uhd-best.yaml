# The most accurate scorer: uhd-fast with SigLIP as an additional scene backbone.
#
#     zoo data synth PHOTOS --subtle --out ranked
#     zoo train uhd-best data.sources.0.root=BIQ2021 data.sources.1.labels=ranked/labels.csv
extends: uhd-fast
model:
  backbone:
    - {name: detail, views: [detail], frozen: true}
    - {name: levels, views: [scene], frozen: true}
    - name: clip-b32
      size: 224
      stages: [1, 3, 5, 7, 9, 11]
      pooled: true
      summary: true
      views: [scene]
      frozen: true
    - name: mobilenetv3_large_100.ra_in1k
      stages: all
      summary: true
      local: true  # The last stage locates the subject.
      views: [scene]
      frozen: true
    - name: siglip-b16
      size: 224
      stages: [2, 5, 8]
      pooled: true
      summary: true
      views: [scene]
      frozen: true
