key: RTX-PRO-6000-Workstation
productNames:
  - NVIDIA RTX PRO 6000 Blackwell Workstation Edition
  - NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition
pciIds: ['0x2BB110DE', '0x2BB410DE']
architecture: blackwell
evidence: documented
inferred: [id, starts, size]
sources:
  - https://docs.nvidia.com/datacenter/tesla/mig-user-guide/supported-mig-profiles.html
profiles:
  - name: 1g.24gb
    id: 14
    maxInstances: 4
    starts: [0, 3, 6, 9]
    size: 3
    engines: {ce: 1, dec: 1, enc: 1, jpeg: 1, ofa: 0}
  - name: 1g.24gb+me
    id: 21
    maxInstances: 1
    starts: [0, 3, 6, 9]
    size: 3
    engines: {ce: 1, dec: 1, enc: 1, jpeg: 1, ofa: 1}
  - name: 1g.24gb+gfx
    id: 47
    maxInstances: 4
    starts: [0, 3, 6, 9]
    size: 3
    engines: {ce: 1, dec: 1, enc: 1, jpeg: 1, ofa: 0}
  - name: 1g.24gb+me.all
    id: 65
    maxInstances: 1
    starts: [0, 3, 6, 9]
    size: 3
    engines: {ce: 1, dec: 4, enc: 4, jpeg: 4, ofa: 1}
  - name: 1g.24gb-me
    id: 67
    maxInstances: 4
    starts: [0, 3, 6, 9]
    size: 3
    engines: {ce: 1, dec: 0, enc: 0, jpeg: 0, ofa: 0}
  - name: 2g.48gb
    id: 5
    maxInstances: 2
    starts: [0, 6]
    size: 6
    engines: {ce: 2, dec: 2, enc: 2, jpeg: 2, ofa: 0}
  - name: 2g.48gb+gfx
    id: 35
    maxInstances: 2
    starts: [0, 6]
    size: 6
    engines: {ce: 2, dec: 2, enc: 2, jpeg: 2, ofa: 0}
  - name: 2g.48gb+me.all
    id: 64
    maxInstances: 1
    starts: [0, 6]
    size: 6
    engines: {ce: 2, dec: 4, enc: 4, jpeg: 4, ofa: 1}
  - name: 2g.48gb-me
    id: 66
    maxInstances: 2
    starts: [0, 6]
    size: 6
    engines: {ce: 2, dec: 0, enc: 0, jpeg: 0, ofa: 0}
  - name: 4g.96gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 12
    engines: {ce: 4, dec: 4, enc: 4, jpeg: 4, ofa: 1}
  - name: 4g.96gb+gfx
    id: 32
    maxInstances: 1
    starts: [0]
    size: 12
    engines: {ce: 4, dec: 4, enc: 4, jpeg: 4, ofa: 1}
