key: A30
productNames:
  - NVIDIA A30
pciIds: ['0x20B710DE']
architecture: ampere
memoryMib: 24576
evidence: transcript
driverMiscounts: true
sources:
  - https://docs.nvidia.com/datacenter/tesla/mig-user-guide/supported-mig-profiles.html
profiles:
  - name: 1g.6gb
    id: 14
    maxInstances: 4
    starts: [0, 1, 2, 3]
    size: 1
    memoryGib: 5.81
    sms: 14
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 0, ofa: 0}
  - name: 1g.6gb+me
    id: 21
    maxInstances: 1
    starts: [0, 1, 2, 3]
    size: 1
    memoryGib: 5.81
    sms: 14
    engines: {ce: 1, dec: 1, enc: 0, jpeg: 1, ofa: 1}
  - name: 2g.12gb
    id: 5
    maxInstances: 2
    starts: [0, 2]
    size: 2
    memoryGib: 11.69
    sms: 28
    engines: {ce: 2, dec: 2, enc: 0, jpeg: 0, ofa: 0}
  - name: 2g.12gb+me
    id: 6
    maxInstances: 1
    starts: [0, 2]
    size: 2
    memoryGib: 11.69
    sms: 28
    engines: {ce: 2, dec: 2, enc: 0, jpeg: 1, ofa: 1}
  - name: 4g.24gb
    id: 0
    maxInstances: 1
    starts: [0]
    size: 4
    memoryGib: 23.44
    sms: 56
    engines: {ce: 4, dec: 4, enc: 0, jpeg: 1, ofa: 1}
