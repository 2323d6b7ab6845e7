<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" allowed_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" allowed_nodeset="0x1">
    <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" local_memory="8589934592"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-04]">
      <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[01-04]" pci_busid="0000:00:01.0" pci_type="0604 [1111:0001] [0000:0000] 00">
        <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[02-04]" pci_busid="0000:01:00.0" pci_type="0604 [2222:0001] [0000:0000] 00">
          <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[03-03]" pci_busid="0000:02:00.0" pci_type="0604 [2222:0001] [0000:0000] 00">
            <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0302 [3333:0001] [0000:0000] 00" pci_link_speed="16.0"/>
          </object>
          <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[04-04]" pci_busid="0000:02:01.0" pci_type="0604 [2222:0001] [0000:0000] 00">
            <object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0108 [4444:0001] [0000:0000] 00" pci_link_speed="4.0"/>
          </object>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:00:02.0" pci_type="0200 [5555:0001] [0000:0000] 00"/>
    </object>
  </object>
</topology>
