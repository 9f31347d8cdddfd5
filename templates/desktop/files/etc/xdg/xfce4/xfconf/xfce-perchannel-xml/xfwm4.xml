<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty">
    <!-- With no GPU, shadows and fades only cost time. -->
    <property name="use_compositing" type="bool" value="false"/>
    <!-- A scroll over the background would otherwise hide every window. -->
    <property name="workspace_count" type="int" value="1"/>
  </property>
</channel>
