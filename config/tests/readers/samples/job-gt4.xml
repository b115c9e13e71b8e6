<job>
  <executable>/bin/echo</executable>
  <argument>one</argument>
  <argument>two words</argument>
  <environment><name>MODE</name><value>fast</value></environment>
  <stdout>echo.out</stdout>
  <queue>small@pbsserver1</queue>
  <maxWallTime>5</maxWallTime>
</job>
